"""The search spaces. Everything above this package treats them alike.

A space turns genes into a genotype. A genotype lists its ops and its layers, and writes itself as
JSON. Either one can be given to `Network`.
"""

from evo_nas.spaces.enas.genotype import Enas, EnasGenotype
from evo_nas.spaces.nasbench201.genotype import NasBench201, NasBench201Genotype

Space = Enas | NasBench201
Genotype = EnasGenotype | NasBench201Genotype

GENOTYPES: dict[str, type[Genotype]] = {
    Enas.name: EnasGenotype,
    NasBench201.name: NasBench201Genotype,
}


def op_shares(genotypes: list[Genotype]) -> dict[str, float]:
    ops = [op for genotype in genotypes for op in genotype.ops()]
    return {op: ops.count(op) / len(ops) for op in genotypes[0].space.ops}
