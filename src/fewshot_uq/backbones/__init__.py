"""From images to features: loading models, extraction, and the feature cache."""
