"""The ENAS cell space (Pham et al., 2018)."""
