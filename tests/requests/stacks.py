"""Each HTTP stack behind the same few blocking methods, used as its own manual says."""

import asyncio
import contextvars
import json
import ssl
import urllib.error
import urllib.request
from typing import NamedTuple

import aiohttp
import httpx
import httpx2
import requests
import urllib3

JSON = {"Content-Type": "application/json"}


class Got(NamedTuple):
    status: int
    content_type: str
    owner: str | None  # the header X-Owner
    url: str
    body: bytes


class Stack:
    """`post` gives a `Got`. `stream` gives each line to `on_line`, and leaves if that says so."""

    def __init__(self, ca=None, proxy=None, timeout=20):
        self.ca, self.proxy, self.timeout = ca, proxy, timeout
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca:
            self.tls.load_verify_locations(ca)
        self.client = self.open()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        self.client.close()

    def ask(self, url, prompt):
        """The text of a chat completion."""
        return json.loads(self.post(url, chat(prompt)).body)["choices"][0]["message"]["content"]

    def ask_streamed(self, url, prompt, on_text=lambda text: False):
        """The same, streamed. It leaves early if `on_text` says so."""
        texts = []

        def on_line(line):
            if line.startswith(b"data: {"):
                texts.append(json.loads(line[6:])["choices"][0]["delta"]["content"])
                return on_text(texts[-1])

        self.stream(url, chat(prompt, stream=True), on_line)
        return "".join(texts)


def chat(prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    return json.dumps({"model": "m", "messages": messages, **options}).encode()


class AsyncStack(Stack):
    def __init__(self, **options):
        self.runner = asyncio.Runner()
        super().__init__(**options)

    def run(self, coroutine):
        return self.runner.run(coroutine, context=contextvars.copy_context())

    def open(self):
        return self.run(self.aopen())

    def post(self, url, body):
        return self.run(self.apost(url, body))

    def stream(self, url, body, on_line):
        return self.run(self.astream(url, body, on_line))

    def close(self):
        with self.runner:
            self.run(self.aclose())


class Httpx(Stack):
    library = httpx

    def options(self):
        return {
            "verify": self.tls,
            "proxy": self.proxy,
            "timeout": self.timeout,
            "follow_redirects": True,
            "trust_env": False,
        }

    def open(self):
        return self.library.Client(**self.options())

    def got(self, response):
        kind, owner = response.headers["Content-Type"], response.headers.get("X-Owner")
        return Got(response.status_code, kind, owner, str(response.url), response.content)

    def post(self, url, body):
        return self.got(self.client.post(url, content=body, headers=JSON))

    def stream(self, url, body, on_line):
        with self.client.stream("POST", url, content=body, headers=JSON) as response:
            any(on_line(line.encode()) for line in response.iter_lines())


class Httpx2(Httpx):
    library = httpx2


class AsyncHttpx(AsyncStack, Httpx):
    async def aopen(self):
        return self.library.AsyncClient(**self.options())

    async def apost(self, url, body):
        return self.got(await self.client.post(url, content=body, headers=JSON))

    async def astream(self, url, body, on_line):
        async with self.client.stream("POST", url, content=body, headers=JSON) as response:
            async for line in response.aiter_lines():
                if on_line(line.encode()):
                    break

    async def aclose(self):
        await self.client.aclose()


class AsyncHttpx2(AsyncHttpx):
    library = httpx2


class Aiohttp(AsyncStack):
    async def aopen(self):
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.tls),
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            proxy=self.proxy,
            timeout=aiohttp.ClientTimeout(sock_read=self.timeout),
        )

    async def apost(self, url, body):
        async with self.client.post(url, data=body, headers=JSON) as response:
            kind, owner = response.content_type, response.headers.get("X-Owner")
            return Got(response.status, kind, owner, str(response.url), await response.read())

    async def astream(self, url, body, on_line):
        async with self.client.post(url, data=body, headers=JSON) as response:
            async for line in response.content:
                if on_line(line):
                    break

    async def aclose(self):
        await self.client.close()


class Requests(Stack):
    def open(self):
        session = requests.Session()
        session.trust_env, session.verify = False, self.ca or True
        session.proxies = dict.fromkeys(["http", "https"], self.proxy)
        return session

    def post(self, url, body):
        response = self.client.post(url, body, headers=JSON, timeout=self.timeout)
        kind, owner = response.headers["Content-Type"], response.headers.get("X-Owner")
        return Got(response.status_code, kind, owner, response.url, response.content)

    def stream(self, url, body, on_line):
        with self.client.post(url, body, headers=JSON, timeout=self.timeout, stream=True) as got:
            any(map(on_line, got.iter_lines()))


class Urllib3(Stack):
    def open(self):
        options = {"ssl_context": self.tls, "timeout": self.timeout, "headers": JSON}
        if self.proxy:
            return urllib3.ProxyManager(self.proxy, **options)
        return urllib3.PoolManager(**options)

    def post(self, url, body):
        response = self.client.request("POST", url, body=body)
        kind, owner = response.headers["Content-Type"], response.headers.get("X-Owner")
        return Got(response.status, kind, owner, response.geturl(), response.data)

    def stream(self, url, body, on_line):
        with self.client.request("POST", url, body=body, preload_content=False) as response:
            any(map(on_line, response))

    def close(self):
        self.client.clear()


class Urllib(Stack):
    def open(self):
        proxies = dict.fromkeys(["http", "https"], self.proxy) if self.proxy else {}
        return urllib.request.build_opener(
            urllib.request.HTTPSHandler(context=self.tls),
            urllib.request.ProxyHandler(proxies),
            urllib.request.HTTPCookieProcessor(),
        )

    def send(self, url, body):
        try:
            return self.client.open(urllib.request.Request(url, body, JSON), timeout=self.timeout)
        except urllib.error.HTTPError as response:
            return response

    def post(self, url, body):
        with self.send(url, body) as response:
            kind, owner = response.headers["Content-Type"], response.headers.get("X-Owner")
            return Got(response.status, kind, owner, response.url, response.read())

    def stream(self, url, body, on_line):
        with self.send(url, body) as response:
            any(map(on_line, response))


STACKS = [Httpx, Httpx2, AsyncHttpx, AsyncHttpx2, Aiohttp, Requests, Urllib3, Urllib]
