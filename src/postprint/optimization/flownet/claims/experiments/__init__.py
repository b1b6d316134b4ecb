"""The jobs behind the claims, and the tables that they run on."""
