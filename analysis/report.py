def write_result(folder, summary):
    pass
