"""Figures printed in Gambs and Ngueveu, *Fair Mapping*, for the tables in this order."""

TABLES = ("Lipton", "German", "Adult", "Adult2")
#: Table 4: the selected trade-off.
SELECTED = {
    "fid_priv": (0.9964, 0.9454, 0.9945, 0.9760),
    "ber": (0.4834, 0.4664, 0.3324, 0.5991),
    "pc_prot": (0.9206, 0.9759, 0.7686, 0.8534),
}
#: Tables 5 and 6: cross-validated means.
CHECKED = {
    "ber": (0.4090, 0.3727, 0.2604, 0.5201),
    "ber_og": (0.3230, 0.1934, 0.0528, 0.3270),
    "sacc": (0.5910, 0.7840, 0.7872, 0.7234),
    "mi": (0.0187, 0.0232, 0.1223, 0.2394),
    "pc_prot": (0.8949, 0.7945, 0.6857, 0.3947),
    "fid_priv": (0.9975, 0.9346, 0.9962, 0.9550),
    "diversity_all": (0.1593, 0.4493, 0.2605, 0.1795),
}
