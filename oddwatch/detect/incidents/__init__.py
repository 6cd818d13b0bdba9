"""When incidents open and end, what they blame, and which named fault they look like."""
