def down(depth):
    try:
        return down(depth + 1)
    except RecursionError:
        return depth


print(down(0))
