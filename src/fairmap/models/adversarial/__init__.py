"""The networks, losses and training loop of the adversarial methods.

The *generator* rewrites rows. Its *adversary* has two parts: a *critic*, whose scores estimate a Wasserstein distance,
and a *discriminator*, which predicts a row's group. Fair Mapping also uses a *classifier* of the group, which is
trained beforehand on the original rows.
"""
