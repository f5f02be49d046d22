// A library with tables of its own, whose entries lead to each other, and with blocks that it hands out.
#include <array>
#include <cstdlib>
#include <list>
#include <map>
#include <unordered_map>
#include <vector>

using Payload = std::array<char, 1000>;

struct Link {
    Link *next;
    const void *stale;
    Payload payload;
};

std::list<Payload> listed(5000);
std::map<int, Payload> sorted;
std::unordered_map<int, Payload> hashed;
std::vector<void *> spare;

extern "C" {

// A chain of 3 MB. A word in it is left over from a pointer into one of the tables, and the other way round.
Link *make_chain(int table) {
    for (int key = 0; key < 5000; key++) {
        sorted[key], hashed[key];
    }
    const void *entries[] = {std::next(listed.begin(), 2500)._M_node, sorted.find(2500)._M_node, hashed.find(4000)._M_cur};
    Link *first = nullptr;
    spare.reserve(100);
    for (int count = 0; count < 3000; count++) {
        first = new Link{first, count == 2990 ? entries[table] : nullptr, {}};
        if (count % 1000 == 500) {
            spare.push_back(first);
        }
    }
    return first;
}

void forget() { spare.clear(); }
}
