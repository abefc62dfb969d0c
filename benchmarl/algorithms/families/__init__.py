"""What related algorithms share. A named algorithm chooses a family and its parts."""
