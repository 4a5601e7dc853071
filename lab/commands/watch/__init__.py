"""`ovpnlab watch`: profiles running servers for weeks, and keeps what shows a fault."""
