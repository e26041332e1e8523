"""Each synchronising instruction of each kernel, removed or weakened, leads to what the kernel's table says."""

import pytest

from tests.mutation.subjects import SUBJECTS
from tests.support import sized

MOST_LINES = 18
each_subject = pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)
ENTRIES = [
    pytest.param(subject, entry, id=f"{subject.name}: {entry.line}: {' | '.join(entry.patterns)}")
    for subject in SUBJECTS
    for entry in subject.table
]


@each_subject
def test_the_unchanged_kernel_is_clean_and_right_under_many_schedules(subject):
    for seed in range(sized(4, on_card=20)):
        error = subject.run(seed=seed)
        assert error is None, f"seed {seed}: {error}"


@each_subject
def test_every_mutant_has_one_entry(subject):
    entries = [sum(entry.covers(mutant, subject.source) for entry in subject.table) for mutant in subject.mutants]
    assert entries
    assert [(m.line, m.name, count) for m, count in zip(subject.mutants, entries, strict=True) if count != 1] == []


@each_subject
def test_each_other_kernel_of_a_call_is_a_subject_or_never_synchronises(subject):
    mutated = {subject.kernel for subject in SUBJECTS}
    for launch in subject.launches:
        assert subject.owns(launch.kernel) or launch.kernel in mutated or not launch.mutants, launch.kernel


@pytest.mark.parametrize(("subject", "entry"), ENTRIES)
def test_outcome(subject, entry):
    for pattern in entry.patterns:
        mutants = [m for m in subject.mutants if entry._replace(patterns=[pattern]).covers(m, subject.source)]
        assert mutants, f"no mutant of this line is {pattern!r}"
        for mutant in mutants:
            error = subject.run(mutant.ptx)
            if entry.why_harmless:
                assert error is None, f"{mutant.name} is listed as harmless, since {entry.why_harmless}, but:\n{error}"
            else:
                assert error is not None, f"{mutant.name} is not reported"
                assert any(report.fits(error, subject.source) for report in entry.reports), f"{mutant.name}:\n{error}"
                assert len(str(error).splitlines()) <= MOST_LINES, f"{mutant.name}:\n{error}"
