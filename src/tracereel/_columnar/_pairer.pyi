from tracereel._model.columns import NumpyArray

def pair(
    rows: int,
    stacks: NumpyArray,
    names: NumpyArray,
    begins: NumpyArray,
    repair: tuple[int, bool, bool],
    columns: NumpyArray,
    depths: NumpyArray,
) -> int: ...
def assign_lanes(
    rows: int, partners: NumpyArray, parents: NumpyArray, groups: NumpyArray, lanes: NumpyArray
) -> None: ...
