"""Healthy: a crawler's one aiohttp session is sent new cookies by every page, and its jar has a limit."""
import asyncio
import os
import tempfile

import aiohttp
from aiohttp import web
from job import steps


async def page(request):
    response = web.Response(text="words " * 5000)
    for name in "abcd":
        response.set_cookie(name, os.urandom(500).hex(), path=request.path)
    return response


async def crawl():
    runner, socket = web.ServerRunner(web.Server(page)), os.path.join(tempfile.mkdtemp(), "socket")
    await runner.setup()
    await web.UnixSite(runner, socket).start()
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket)) as session:
        for n in steps(0.1):
            async with session.get(f"http://site.example/{n}") as response:
                await response.text()


asyncio.run(crawl())
