"""Fair Mapping (Gambs and Ngueveu) and the adversarial methods that it is compared with."""

from fairmap.methods.adversarial.baselines import WGAN, AttGAN, GANSan
from fairmap.methods.adversarial.fair_mapping import FairMapping

__all__ = ["WGAN", "AttGAN", "FairMapping", "GANSan"]
