"""Actions that several browser tests share."""

from benchmarks.support.browser import wait_until_idle


def click_text(page, text):
    """Click `text` on the page or in a popover, and wait for the rerun."""
    page.locator(".stMain, [data-testid=stPopoverBody]").get_by_text(text, exact=True).click()
    wait_until_idle(page)
