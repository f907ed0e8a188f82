from tracereel._model.columns import NumpyArray

def pick_frames(
    offsets: NumpyArray, sites: NumpyArray, lines: NumpyArray, kinds: NumpyArray, picked: NumpyArray
) -> None: ...
