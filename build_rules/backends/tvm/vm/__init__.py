"""Backend `tvm-vm`: each model as a library that TVM's Relax virtual machine loads and runs."""
