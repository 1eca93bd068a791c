import time


def best_time(work, *arguments, budget=2.0):
    """The best of up to seven runs, after one that may compile, and the last result."""
    result, times, began = work(*arguments), [], time.perf_counter()
    while len(times) < 7 and (not times or time.perf_counter() - began < budget):
        del result
        start = time.perf_counter()
        result = work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result
