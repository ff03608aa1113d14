"""From a path, a name or a Python object to a labelled pool of images or features."""
