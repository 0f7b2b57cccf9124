"""What runs inside the script's interpreter, which may be Python 3.9 and may lack all of mlhw's dependencies.

These modules import only the standard library, each other and, once the script has imported it, torch.
"""
