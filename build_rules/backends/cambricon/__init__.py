"""Offline models for Cambricon's MLU220 and MLU270, and the CNRT code that runs them.

    from_torch.py  what the vendor's compiler needs of a PyTorch module; from_caffe.py likewise
    vendor.py      runs a generated script in the vendor's environment
    twins.py       reads what the compiler says of its model
    interface.py   matches the tensors that an app sees with the card's
    build.py       checks an offline model, new or ready, and describes it
    codegen.py     that description as C
    answers.py     what a card should answer

Nothing here has met the vendor's tools, only mocks of them.
"""
