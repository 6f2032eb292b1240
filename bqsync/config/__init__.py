"""What the user asked for: `Spec` as given, and `Settings` once it has been checked."""
