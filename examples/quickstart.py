"""Declare a loss, fit contaminated curves, cross-check, and compare with the square loss."""

from convfor import FunctionalRegressor, Norm, SquaredNorm, cross_check
from convfor.datasets import add_local_outliers, make_curves
from convfor.metrics import nmse

loss = SquaredNorm() | 0.05 * Norm(1)
print(f"loss       {loss!r}\n           {loss}")
print(f"conjugate  {loss.conjugate()!r}\n           {loss.conjugate()}")

X, Y = make_curves(200, 50, random_state=0)
dirty, _ = add_local_outliers(Y[:100], share=0.1, random_state=0)
model = FunctionalRegressor(loss, lam=1e-5, output_gamma=100)

print("\nEvery solver against CVXPY, on 30 curves:")
report = cross_check(model, X[:30], dirty[:30])
print(report)

print("\nTest error after training with 10 % bad points:")
for name, candidate in (("square loss", SquaredNorm()), ("declared loss", loss)):
    errors = [
        nmse(
            Y[100:], model.set_params(loss=candidate, lam=lam).fit(X[:100], dirty).predict(X[100:])
        )
        for lam in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
    ]
    print(f"{name:<15}{min(errors):.5f}  (at its best λ)")

raise SystemExit(not report.ok)
