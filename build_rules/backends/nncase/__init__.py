"""Compiles a float model to a kmodel for the K210 with nncase 1.9, and turns a kmodel into C.

    onnx_source, tflite_source, caffe_source   repair a source for nncase's importers, or refuse it
    pixels                                     moves the input's normalisation into the model
    compiler                                   calls nncase, in its own environment
    dump, kpu, placement                       find out which layers run on the KPU, and why the others do not
    build, judge                               the action of `kmodel:T`, and its comparison with the float model
    emit/                                      the action of `codegen:T`

Paths in comments are those of github.com/kendryte/nncase at v1.9.0.
"""
