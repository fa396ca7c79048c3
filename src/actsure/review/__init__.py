"""The local web page on which a person labels recordings, and checks predictions."""
