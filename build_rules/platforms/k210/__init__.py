"""The Kendryte K210: flashing with kflash, a model of its ROM, and an emulator with a model of its KPU accelerator."""
