"""Other tools' models, each turned into the mapping that a model file holds. They are validated as any other is."""
