"""From a sample and the options to a blueprint: where each column goes, and as what."""
