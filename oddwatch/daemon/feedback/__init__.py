"""Acts on what operators have said."""
