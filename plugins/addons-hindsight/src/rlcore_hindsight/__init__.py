"""Hindsight experience replay (Andrychowicz et al. 2017), as an add-on."""
