"""How fast the steps were: which ranks held the others up, and when steps turned slower."""
