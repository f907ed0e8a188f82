from tracereel._model.columns import NumpyArray

def pair(
    rows: int,
    stacks: NumpyArray,
    names: NumpyArray,
    begins: NumpyArray,
    repair: tuple[int, bool, bool],
    partners: NumpyArray,
    parents: NumpyArray,
    depths: NumpyArray,
    closed: NumpyArray,
) -> int: ...
def assign_lanes(
    rows: int, partners: NumpyArray, parents: NumpyArray, groups: NumpyArray, lanes: NumpyArray
) -> None: ...
