from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("bayesrec", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "bayesrec.data.ids" in imports["bayesrec.data.ratings"]
    TopologicalSorter(imports).prepare()  # its CycleError names the circle
