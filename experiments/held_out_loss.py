"""Forwards to `experiments.reproductions.held_out_loss`."""

from experiments.reproductions.held_out_loss import PUBLIC, as_codes, beside_xgboost, generated, public

__all__ = ["PUBLIC", "as_codes", "beside_xgboost", "generated", "public"]
