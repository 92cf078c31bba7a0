"""The Kendryte K210: its flasher, its ROM, and an emulator with our model of its KPU."""
