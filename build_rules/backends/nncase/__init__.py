"""From a float model to a kmodel for the K210, with nncase 1.9.

    onnx_source, tflite_source, caffe_source   repair a source for nncase's importers, or refuse it
    pixels                                     folds the input's normalisation
    compiler                                   calls nncase, in its own environment
    dump, kpu, placement                       which layer runs where, and why
    build, judge                               the action of `kmodel:T`, and its comparison with the float model

Paths in comments are those of github.com/kendryte/nncase at v1.9.0.
"""
