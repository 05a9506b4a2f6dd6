"""What spans every feature: the site file, the first start, the demo and backup."""
