"""Keep a trained model, with what is needed to use it without mlhw."""
