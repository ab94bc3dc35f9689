"""`toolmend run`: a command behind a proxy of its own."""
