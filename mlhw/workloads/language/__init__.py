"""Language models: what a typed name means, and the shape of the model's layers."""
