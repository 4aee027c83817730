"""Debian's Chromium, kept to loopback."""

import shutil

from selenium import webdriver

from tests.support import need

_FLAGS = (
    "--headless=new",
    "--no-sandbox",  # It can't start its own as root.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser(webdriver.Chrome):
    @classmethod
    def started(cls):
        # With both paths given, Selenium downloads and reports nothing.
        program, driver = shutil.which("chromium"), shutil.which("chromedriver")
        need(not (program and driver) and "Install chromium and chromium-driver")
        options = webdriver.ChromeOptions()
        options.binary_location = program
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in _FLAGS:
            options.add_argument(flag)
        return cls(options, webdriver.ChromeService(driver))

    def emulate(self, width, dark=False, height=800):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def texts(self, selector):
        return [element.text for element in self.all(selector)]

    def value(self, expression):
        return self.execute_script(f"return {expression}")
