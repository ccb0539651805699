from urllib.parse import unquote, urlsplit

from tests.docs.pages import PAGES, ROOT, anchors, each, inline


def links(page):
    """Those within the project, each as a file and an anchor."""
    found = (t.attrs.get("href") or t.attrs["src"] for t in inline(page, "link_open", "image"))
    return [
        ((page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment))
        for url in map(urlsplit, found)
        if not url.scheme
    ]


@each([*PAGES, *ROOT.glob("CHANGELOG.md")])
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()
