"""Sparse matrices of every library and form."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import torch_boost as tb
from tests.tables import untidy, with_zeros
from torch_boost.data import sparse as sparse_module
from torch_boost.data.checksum import hash_rows
from torch_boost.data.conventions import FilledSparseMatrix
from torch_boost.data.sparse import SparseMatrix
from torch_boost.data.table import encode_table

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta", "ignore:Sparse invariant")

FORMS = {
    **{
        f"{name}_{kind}": getattr(sparse, f"{name}_{kind}")
        for name in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
        for kind in ("array", "matrix")
    },
    "untidy": untidy,
    "torch_coo": lambda X: torch.tensor(X).to_sparse(),
    "torch_hybrid": lambda X: torch.tensor(X).to_sparse(1),
    "torch_csr": lambda X: torch.tensor(X).to_sparse_csr(),
    "torch_csc": lambda X: torch.tensor(X).to_sparse_csc(),
    "torch_bsr": lambda X: torch.tensor(X).to_sparse_bsr((2, 3)),
    "torch_bsc": lambda X: torch.tensor(X).to_sparse_bsc((2, 3)),
    "pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(X.dtype, X.dtype.type(0).item())),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_encoded_as_its_dense_form_is(form):
    X = with_zeros(20, 6)[0]
    whole = np.nan_to_num(3 * X)
    for table in (X, X.astype(np.float32), whole.astype(np.int8), whole.astype(np.int64) * (2**30 + 1), X > 0):
        encoded = encode_table(FORMS[form](table), [2])
        expected = encode_table(table, [2])
        values = encoded.values
        torch.testing.assert_close(values.dense(), expected.values, rtol=0, atol=0, equal_nan=True)
        np.testing.assert_array_equal(encoded.schema.categories[2], expected.schema.categories[2])
        assert (values.indptr.dtype, values.indices.dtype) == (torch.int64, torch.int32)
        assert all((row.diff() > 0).all() for row in values.indices.split(values.indptr.diff().tolist()))
        np.testing.assert_array_equal(hash_rows(FORMS[form](table), X[:, 0]), hash_rows(table, X[:, 0]))


def test_half_precision_and_uncoalesced_tensors():
    X = torch.sparse_coo_tensor([[1, 0, 1], [2, 0, 2]], torch.tensor([1.5, -1, 2], dtype=torch.bfloat16), (2, 3))
    assert encode_table(X).values.dense().tolist() == [[-1, 0, 0], [0, 0, 3.5]]


def test_canonical_rows_are_shared_and_others_are_left_as_they_were():
    X = with_zeros()[0]
    tidy = sparse.csr_array(X)
    messy = untidy(X)
    for part in (tidy.data, tidy.indices, tidy.indptr, messy.data, messy.indices, messy.indptr):
        part.flags.writeable = False

    values = encode_table(tidy).values
    assert np.shares_memory(values.data.numpy(), tidy.data)
    assert np.shares_memory(values.indices.numpy(), tidy.indices)

    n_stored = messy.nnz
    assert len(encode_table(messy).values.data) < n_stored
    assert messy.nnz == n_stored


def test_what_a_float_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="Column 2 holds the integer 9007199254740993"):
        encode_table(sparse.csr_array(np.array([[0, 2**60, 2**53 + 1]])))
    with pytest.raises(ValueError, match="Complex data"):
        encode_table(sparse.csr_array(np.array([[1j]])))


INDEX_ARRAYS = {
    **dict.fromkeys(["csr_array", "csc_array", "csc_matrix", "bsr_array"], ("indptr", "indices")),
    "coo_array": ("row", "col"),
    "torch_coo": ("indices",),
    **dict.fromkeys(["torch_csr", "torch_bsr"], ("crow_indices", "col_indices")),
    **dict.fromkeys(["torch_csc", "torch_bsc"], ("ccol_indices", "row_indices")),
}


@pytest.mark.parametrize("index", [-(10**8), -1, 37, 10**8])
@pytest.mark.parametrize(("form", "name"), [(form, name) for form, names in INDEX_ARRAYS.items() for name in names])
def test_an_index_out_of_range_is_refused_in_every_form(form, name, index):
    X = FORMS[form](np.eye(6) + np.eye(6, k=3))
    indices = getattr(X, name)().view(-1) if form.startswith("torch") else getattr(X, name)
    indices[1] = index
    with pytest.raises(ValueError, match="The sparse X is damaged"):
        encode_table(X)


@pytest.mark.parametrize("index", [-1, 37])
def test_an_index_out_of_range_is_refused_in_a_list_of_lists(index):
    X = sparse.lil_array(np.eye(3))
    X.rows[1][0] = index
    with pytest.raises(ValueError, match="The sparse X is damaged"):
        encode_table(X)


@pytest.mark.parametrize("form", ["csr_array", "csc_matrix", "bsr_array", "torch_csr", "torch_csc", "torch_bsc"])
def test_a_damaged_index_pointer_is_refused_where_no_cell_is_stored(form):
    X = FORMS[form](np.zeros((6, 6)))
    name = INDEX_ARRAYS.get(form, ["indptr"])[0]
    indptr = getattr(X, name)() if form.startswith("torch") else X.indptr
    indptr[1] = 30_000_000
    with pytest.raises(ValueError, match="The sparse X is damaged: indptr must rise"):
        encode_table(X)


def one_longer_list(lists):
    lists[0] = lists[0] * 10_000
    return lists


@pytest.mark.parametrize(
    ("form", "name", "damage"),
    [
        *((form, "data", lambda old: old[:1]) for form in ("csr", "csc", "bsr", "coo", "dia", "lil")),
        *((form, "data", lambda old: old[None]) for form in ("csr", "bsr", "coo", "dia")),
        *((form, "indptr", lambda old: old[:-1]) for form in ("csr", "csc", "bsr")),
        ("csc", "indices", lambda old: old + 0.5),
        ("csr", "indices", lambda old: old.astype(np.int64) + 2**32),
        ("coo", "coords", lambda old: (old[0], old[1].astype(np.int64) + 2**32)),
        ("coo", "coords", lambda old: old[:1]),
        ("bsr", "data", lambda old: np.ones((len(old), 4, 4))),
        ("dia", "offsets", lambda old: old.astype(np.int64) + 2**32),
        ("dia", "offsets", lambda old: np.array([0, 2**31 - 1], np.int32)),
        ("dia", "offsets", np.zeros_like),
        ("lil", "data", one_longer_list),
        ("lil", "rows", one_longer_list),
        ("lil", "rows", lambda old: np.tile(old, 1000)),
        ("dok", "_dict", lambda old: old | {(6, 0): 1.0}),
        ("dok", "_dict", lambda old: old | {(0, 2**40): 1.0}),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(form, name, damage):
    X = FORMS[f"{form}_array"](np.eye(6) + np.eye(6, k=3))
    setattr(X, name, damage(getattr(X, name)))
    with pytest.raises(ValueError, match="The sparse X is damaged"):
        encode_table(X)


def test_a_cell_beyond_its_row_is_not_added_to_the_next_row():
    X = torch.sparse_coo_tensor([[1, 0], [0, 3]], [1.0, 2.0], (2, 3), check_invariants=False)
    model = tb.DecisionTreeRegressor().fit(np.eye(3), [0.0, 1.0, 2.0])
    for predict in (model.predict, model.module_):
        with pytest.raises(ValueError, match="The sparse X is damaged: indices must be < 3"):
            predict(X)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_indices_that_count_from_one_are_refused(kind):
    X = kind(np.eye(3))
    with pytest.raises(ValueError, match="The sparse X is damaged: indices must be < 3"):
        encode_table(kind((X.data, X.indices + 1, X.indptr), X.shape))


def test_categories_are_matched_in_either_precision():
    X = np.array([[0.1, 1], [0, 2], [0.2, 0]])
    later = sparse.csr_array(X.astype(np.float32))
    assert encode_table(sparse.csr_array(X), [0]).schema.encode(later).tolist() == X.tolist()
    assert later.dtype == np.float32


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 50))
def test_parts_are_those_of_the_dense_form(seed, block_cells):
    rng = np.random.default_rng(seed)
    X = torch.tensor(with_zeros(12, 7, seed=seed)[0])
    values = SparseMatrix.of(untidy(X.numpy(), seed))
    rows = torch.tensor(rng.integers(0, 12, 4))
    columns = torch.tensor(rng.permutation(7)[:4])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_module, "BLOCK_CELLS", block_cells)
        row_blocks = [block.clone() for block in values.blocks(columns)]
        column_blocks = [block for _, block in sparse_module.column_blocks(values, rows, columns)]
        pairs = [
            (values.at(rows, columns), X[rows, columns]),
            (values.at(rows[:0], columns[:0]), X[0, :0]),
            (values.dense(rows, columns), X[rows][:, columns]),
            (torch.cat(row_blocks), X[:, columns]),
            (torch.cat(column_blocks, 1), X[rows][:, columns]),
            (sparse_module.side_by_side(X[:, :2], values).dense(), torch.cat([X[:, :2], X], 1)),
        ]
    for actual, expected in pairs:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_a_pickled_matrix_keeps_the_value_of_its_absent_cells():
    matrix = FilledSparseMatrix(sparse.csr_array([[1.0, 0.0]]), fill=np.full(2, np.nan))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(matrix)).dense(), [[1.0, np.nan]])
