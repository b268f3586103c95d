"""The text of one LLVM function: its instructions, branches and loops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

Typed = tuple[str, str]  # a type and a value


class Code:
    """An instruction that was already written in reach is not written again."""

    def __init__(self, is_for_gpu: bool = False) -> None:
        self.is_for_gpu = is_for_gpu
        self.attributes = "nounwind" + is_for_gpu * ' "denormal-fp-math-f32"="preserve-sign,preserve-sign"'
        self.lines, self.block = ["entry:"], "entry"
        self.declarations: dict[str, None] = {}  # and the functions that this one calls
        self._written: dict[str, str] = {}

    def text(self, head: str, result: str = "void") -> str:
        return "\n".join([f"define {head} {self.attributes} {{", *self.lines, f"ret {result}", "}"])

    def module(self, head: str) -> str:
        return "\n".join([*self.declarations, self.text(head)])

    def _name(self) -> str:
        return f"v{len(self.lines)}"

    def value(self, instruction: str) -> str:
        if instruction not in self._written:
            self._written[instruction] = f"%{self._name()}"
            self.lines.append(f"%{self._name()} = {instruction}")
        return self._written[instruction]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is written inside is not reused outside: it may not dominate, or memory may have changed."""
        outside = dict(self._written)
        yield
        self._written = outside

    def _enter(self, block: str, branch: str = "") -> None:
        self.lines += [f"br {branch or f'label %{block}'}", f"{block}:"]
        self.block = block

    @contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        name = self._name()
        self._enter(f"{name}.then", f"i1 {condition}, label %{name}.then, label %{name}.end")
        with self.scope():
            yield
        self._enter(f"{name}.end")

    def repeat(
        self, starts: Sequence[Typed], body: Callable[[list[str]], tuple[list[str], str]], note: str = ""
    ) -> list[str]:
        """Runs `values, goes_on = body(values)` at least once, and gives the last values."""
        before, name = self.block, self._name()
        self._enter(f"{name}.body")
        phis, first_phi = [f"%{name}.{k}" for k in range(len(starts))], len(self.lines)
        self.lines += [""] * len(starts)
        with self.scope():
            ends, goes_on = body(phis)
        for k, (phi, (kind, start), end) in enumerate(zip(phis, starts, ends, strict=True)):
            self.lines[first_phi + k] = f"{phi} = phi {kind} [{start}, %{before}], [{end}, %{self.block}]"
        self._enter(f"{name}.end", f"i1 {goes_on}, label %{name}.body, label %{name}.end{note}")
        return ends

    def loop(
        self,
        span: tuple[int | str, int | str, int],
        body: Callable[..., list[str] | None],
        carried: Sequence[Typed] = (),
        unrolled: int = 1,
    ) -> list[str]:
        """`carried = body(counter, *carried)` for each counter in range(*span), which is not empty."""
        start, stop, step = span

        def turn(values: list[str]) -> tuple[list[str], str]:
            results = body(*values) or []
            following = self.value(f"add nuw nsw i64 {values[0]}, {step}")
            return [following, *results], self.value(f"icmp ult i64 {following}, {stop}")

        if unrolled > 1:
            hint = f'!{unrolled} = distinct !{{!{unrolled}, !{{!"llvm.loop.unroll.count", i32 {unrolled}}}}}'
            self.declarations[hint] = None
        return self.repeat(
            [("i64", str(start)), *carried], turn, f", !llvm.loop !{unrolled}" * (unrolled > 1)
        )[1:]

    def repeat_while(self, start: Typed, test: Callable[[str], str], body: Callable[[str], str]) -> str:
        """`value = body(value)` for as long as `test(value)`, which may be never."""
        is_needed, before = test(start[1]), self.block
        with self.only_if(is_needed):
            (end,) = self.repeat([start], lambda values: ([new := body(values[0])], test(new)))
            last = self.block
        return self.value(f"phi {start[0]} [{start[1]}, %{before}], [{end}, %{last}]")
