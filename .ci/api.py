#!/usr/bin/env python3
"""Lists each crate's public items in .ci/api, from the pages that `cargo doc` has made in the given folder.

It fails if that has changed a listing.
"""

import html
import re
import sys
from pathlib import Path

LISTINGS = Path(__file__).parent / "api"
RUSTDOC = "1.95"
# What follows these on a page is the same for all types, or belongs to other items.
END = re.compile(
    r'<h2 id="(synthetic-implementations|blanket-implementations|deref-methods|implementors|foreign-impls)'
)
TRAITS = '<h2 id="trait-implementations"'


def plain(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup, flags=re.DOTALL)
    text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")").removesuffix(",")


def describe(path: str, page: str) -> list[str]:
    own, _, traits = END.split(page)[0].partition(TRAITS)
    declarations = re.findall(r'<pre class="rust item-decl">(.*?)</pre>', own, re.DOTALL)
    lines = [path, *(f"  {plain(it)}" for it in declarations)]
    if '<h2 id="implementations"' in own:
        for level, header in re.findall(r'<h([34]) class="code-header">(.*?)</h\1>', own, re.DOTALL):
            lines.append("  " * (int(level) - 2) + plain(header))
    implemented = re.findall(r'<h3 class="code-header">(.*?)</h3>', traits, re.DOTALL)
    return lines + sorted(f"  {plain(it)}" for it in implemented)


def listing(folder: Path) -> str:
    items = re.findall(r'<li><a href="([^"#]+\.html)">(.*?)</a></li>', (folder / "all.html").read_text())
    pages = sorted((plain(name), link) for link, name in items)
    return "".join(f"{line}\n" for name, link in pages for line in describe(name, (folder / link).read_text()))


def main() -> None:
    if f'data-rustdoc-version="{RUSTDOC}.' not in (Path(sys.argv[1]) / "agentbus/all.html").read_text():
        print(f"Skipped: the listings are made with rustdoc {RUSTDOC}, and others write other pages.")
        return
    LISTINGS.mkdir(exist_ok=True)
    changed = []
    for manifest in sorted(LISTINGS.parent.parent.glob("crates/*/Cargo.toml")):
        if "publish = false" in manifest.read_text():
            continue
        name = manifest.parent.name
        file, text = LISTINGS / f"{name}.txt", listing(Path(sys.argv[1]) / name.replace("-", "_"))
        if not file.exists() or file.read_text() != text:
            file.write_text(text)
            changed.append(name)
    if changed:
        sys.exit(f"The API of {', '.join(changed)} has changed. Read the diff of .ci/api, and commit it.")


if __name__ == "__main__":
    main()
