"""Finding the first step and module in which a rejected file departs from the reference."""
