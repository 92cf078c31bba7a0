"""Offline models for Cambricon's MLU220 and MLU270, and the CNRT code that runs them.

The calls follow cnrt.h 4.2, the repository Cambricon/caffe, and genoff.py in CambriconKnight/dev-env-ubuntu.

    from_torch.py  compiles a PyTorch module; from_caffe.py compiles a Caffe network
    vendor.py      runs a generated script in the vendor's environment
    twins.py       reads the twins file, in which the vendor's compiler describes its model
    interface.py   matches the tensors that an app sees with the card's
    build.py       checks an offline model, new or ready, and describes it
    codegen.py     writes that description as C
    answers.py     records the answers that a card should give

This code has been tested only with mocks, never with the vendor's tools.
"""
