"""Users' atoms: how they are declared, tried out and adapted to gaps."""
