import pytest

from support import corpus_file, corpus_files, expected, load_function, parse_function
from sure_ir.analysis.normals import face_normals
from sure_ir.analysis.uniformity import classify_taps, uniformity


def normals(function):
    return [normal and list(normal) for _, normal in face_normals(function.systems[0])]


@pytest.mark.parametrize("path", corpus_files())
def test_the_corpus(path):
    function, wanted = load_function(path), expected(path)
    assert uniformity(function.systems[0]) == wanted["uniformity"]
    assert normals(function) == wanted["input_normals"] + wanted["output_normals"]


@pytest.mark.parametrize("stem", ["gemm", "cholesky", "lu", "qr", "trsolve", "syrk", "dot"])
def test_normals_at_sizes_of_1_and_at_symbolic_sizes(stem):
    function = load_function(path := corpus_file(stem))
    sizes = list(function.systems[0].parameters)
    assert normals(load_function(path, dict.fromkeys(sizes, 1))) == normals(function)
    assert normals(load_function(path, symbolic=sizes)) == normals(function)


def test_parameters_grow_together_where_they_disagree():
    text = """K = 1; LAST = 0; system ((k) | 0 <= k < K) { x(k) = 1; }
    output Y[1] ((k) | k = LAST) : Y[0] = x(k);"""
    assert normals(parse_function(text)) == [[1]]


@pytest.mark.parametrize(
    ("equations", "kind", "vector"),
    [
        ("y(i,j) = x(i-D,j+1);", "uniform", (2, -1)),
        ("y(i,j) = x(i-1,N-1);", "hand-off", None),
        ("y(i,j) = x(0,N div 2);", "hand-off", None),
        ("y(i,j) = y(i-1,0);", "affine", None),
        ("y(i,j) = z(i-1,0); z(i,j) = w(i,j); w(i,j) = y(i,j);", "affine", None),
        ("y(i,j) = x(j,i);", "affine", None),
        ("y(i,j) = x(2*i,j);", "affine", None),
        ("y(i,j) = x(i div 2,j);", "affine", None),
    ],
)
def test_the_class_of_a_tap(equations, kind, vector):
    text = f"""N = 4; D = 2; system ((i,j) | 0 <= i,j < N) {{ x(i,j) = 1; {equations} }}
    output Y[N] ((i,j) | 0 <= i < N, j = 0) : Y[i] = y(j,i);"""
    system = parse_function(text).systems[0]
    first = classify_taps(system)[0]
    assert (first.kind, first.vector, uniformity(system)) == (kind, vector, kind)
