"""Slow float64 versions of the paper's equations, sharing no code with the package."""

import cvxpy
import numpy as np
from scipy import ndimage


def lasso_objective(patches, dictionary, codes, lam):
    codes = np.float64(codes)
    return 0.5 * ((patches - codes @ dictionary.T) ** 2).sum(1) + lam * np.abs(codes).sum(1)


def exact_lasso(patches, dictionary, lam, polish=False):
    """`polish` solves the optimality conditions on the atoms in use, to the last digit."""
    code, patch = cvxpy.Variable(dictionary.shape[1]), cvxpy.Parameter(len(dictionary))
    cost = 0.5 * cvxpy.sum_squares(patch - np.float64(dictionary) @ code) + lam * cvxpy.norm1(code)
    problem = cvxpy.Problem(cvxpy.Minimize(cost))

    def solve(row):
        patch.value = np.float64(row)
        problem.solve(cvxpy.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-10)
        if not polish:
            return code.value
        used, exact = np.abs(code.value) > 1e-6, np.zeros(code.size)
        atoms = np.float64(dictionary)[:, used]
        pull = atoms.T @ patch.value - lam * np.sign(code.value[used])
        exact[used] = np.linalg.solve(atoms.T @ atoms, pull)
        return exact

    return np.array([solve(row) for row in patches])


def quadratic_form(dictionary, codes, weights):
    """P, Q and C of eq. 9 to 11 for one patch, with the weights scaled as the docs state."""
    scale = np.sqrt((np.float64(weights) ** 2).sum(0).mean())
    phis = [np.diag(w) @ np.float64(dictionary) / scale for w in np.float64(weights)]
    pairs = list(zip(phis, np.float64(codes), strict=True))
    return (
        sum(phi.T @ phi for phi in phis),
        sum(phi.T @ phi @ code for phi, code in pairs),
        sum(((phi @ code) ** 2).sum() for phi, code in pairs),
    )


def equation_13(p, q, c, lam):
    """The optimal code and objective."""
    code = cvxpy.Variable(len(q))
    cost = 0.5 * cvxpy.quad_form(code, cvxpy.psd_wrap(p)) - q @ code + lam * cvxpy.norm1(code)
    problem = cvxpy.Problem(cvxpy.Minimize(cost))
    problem.solve(cvxpy.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-11)
    return code.value, problem.value + c / 2


def greedy_pursuit(patch, dictionary, nonzeros):
    """Try every atom at every step, refitting all the coefficients by least squares."""

    def fit(support):
        values = np.linalg.lstsq(dictionary[:, support], patch, rcond=None)[0]
        return ((patch - dictionary[:, support] @ values) ** 2).sum(), support, values

    support = []
    for _ in range(nonzeros):
        others = (atom for atom in range(dictionary.shape[1]) if atom not in support)
        _, support, values = min((fit([*support, atom]) for atom in others), key=lambda f: f[0])
    code = np.zeros(dictionary.shape[1])
    code[support] = values
    return code


def random_dictionary(pixels, atoms, seed=0):
    dictionary = np.random.default_rng(seed).normal(size=(pixels, atoms))
    return np.float32(dictionary / np.linalg.norm(dictionary, axis=0))


def whole_method(stack, dictionary, penalty, coding, fusing, per_pixel=False):
    """A loop over 4×4 patches at stride 2. For "l0", `coding` and `fusing` count atoms."""
    edges = np.array([np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1)) for x in stack])
    total, count = np.zeros((2, *stack.shape[1:]))
    for y, x in np.ndindex(*(side // 2 - 1 for side in stack.shape[1:])):
        window = np.s_[..., 2 * y : 2 * y + 4, 2 * x : 2 * x + 4]
        patches, weights = stack[window].reshape(-1, 16), edges[window].reshape(-1, 16)
        weights = weights if per_pixel else weights.mean(1, keepdims=True).repeat(16, 1)
        means = patches.mean(1, keepdims=True)
        if penalty == "l0":
            codes = [greedy_pursuit(patch, dictionary, coding) for patch in patches - means]
        else:
            codes = exact_lasso(patches - means, dictionary, coding, polish=True)
        # Eq. 12 as one least-squares problem, with each source's Φ above the next.
        phis = weights[..., None] * dictionary / np.sqrt((weights**2).sum(0).mean())
        phi, target = np.vstack(phis), np.einsum("spa,sa->sp", phis, codes).ravel()
        if penalty == "l2":
            fused = np.linalg.solve(phi.T @ phi + fusing * np.eye(phi.shape[1]), phi.T @ target)
        elif penalty == "l1":
            (fused,) = exact_lasso([target], phi, fusing, polish=True)
        else:
            fused = greedy_pursuit(target, phi, fusing)
        mean = (weights**2 * means).sum(0) / (weights**2).sum(0)
        total[window] += (dictionary @ fused + mean).reshape(4, 4)
        count[window] += 1
    return total / count
