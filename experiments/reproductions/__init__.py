"""Programs that reproduce published results, and the accuracy tables and figures of the docs."""
