"""A crawler's one aiohttp session keeps the cookies of every page that it has seen."""
import asyncio
import os
import tempfile

import aiohttp
from aiohttp import web
from job import FIXED, steps


async def page(request):
    response = web.Response(text="words " * 5000)
    for name in "abcd":
        response.set_cookie(name, os.urandom(500).hex(), path=request.path)
    return response


async def crawl():
    runner, socket = web.ServerRunner(web.Server(page)), os.path.join(tempfile.mkdtemp(), "socket")
    await runner.setup()
    await web.UnixSite(runner, socket).start()
    jar = aiohttp.DummyCookieJar() if FIXED else aiohttp.CookieJar()  # holder
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket), cookie_jar=jar) as session:
        for n in steps(0.1):
            async with session.get(f"http://site.example/{n}") as response:  # culprit
                await response.text()


asyncio.run(crawl())
