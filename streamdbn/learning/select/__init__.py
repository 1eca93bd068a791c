"""From a history to a model and a config, with nothing written by hand."""
