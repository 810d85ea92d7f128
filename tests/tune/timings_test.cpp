#include "lib/shapes/timings.hpp"
#include "support/test.hpp"

namespace fp4jit::test {

using Catch::Contains;

TEST_CASE("a table of timings is read however it was saved") {
  const std::string text =
      GENERATE("m,n,k,kernel,us\n1,2112,7168,wide,12.36\n",
               "\xEF\xBB\xBFus,Kernel,K,N,M\r\n\r\n12.36,\"wide\",7168,2112,1\r\n,,,,\r\n",
               "# m n k kernel us\n1  2112 7168 wide 12.36\n",
               "| M | N | K | kernel | us (median) |\n|--|--|--|--|--|\n| 1 | 2112 | 7168 | wide | 12.36 |",
               "m,n,k,kernel,us,note\n1,2112,7168,wide,12.36,\"two\nlines\"\nm,n,k,kernel,us\n",
               "Our card\nm;n;k;note;kernel;us\n1;2112;7168;warm;wide;12,36");
  const std::vector<Timing> timings = parse_timings(text, "f").rows;
  REQUIRE(timings.size() == 1);
  const Timing& row = timings[0];
  CHECK(std::tie(row.m, row.n, row.k, row.kernel, row.us) == std::tuple(1, 2112, 7168, "wide", 12.36));
  CHECK(std::tie(row.library, row.split_k, row.bias, row.out_dtype) == std::tuple("asm", 1, false, "bfloat16"));
}

TEST_CASE("a table of timings may say how each kernel was called") {
  const std::string header = "m,n,k,library,kernel,split_k,bias,out_dtype,us\n";
  const Timing row = parse_timings(header + "1,64,512,triton,auto,4,True,float32,5\n", "f").rows.at(0);
  CHECK(std::tie(row.library, row.split_k, row.bias, row.out_dtype) == std::tuple("triton", 4, true, "float32"));
  CHECK(parse_timings(header + "1,64,512,asm,wide,0,False,bfloat16,5\n", "f").rows.at(0).split_k == 1);
  CHECK_THROWS_WITH(parse_timings(header + "1,64,512,asm,wide,-4,False,bfloat16,5\n", "f"), Contains("-4"));
  CHECK_THROWS_WITH(parse_timings(header + "1,64,512,asm,wide,4,some,float32,5\n", "f"),
                    Contains("f:2: 'some' is neither True nor False"));
}

TEST_CASE("the lines around a table of timings are reported") {
  const Timings timings = parse_timings("4,32,256,wide,9\nm,n,k,kernel,us\n1,32,256,wide,4\nExported in May\n", "f");
  CHECK(timings.rows.size() == 1);
  REQUIRE(timings.notes.size() == 2);
  CHECK_THAT(timings.notes[0], Contains("f:1: skipped"));
  CHECK_THAT(timings.notes[1], Contains("f:4: skipped"));
}

TEST_CASE("a damaged table of timings is refused with the line and the cause") {
  CHECK_THROWS_WITH(parse_timings("m,n,k,us\n1,32,256,4\n", "f"), Contains("header"));
  CHECK_THROWS_WITH(parse_timings("m,n,k,kernel,us\n1,32,256,4\n", "f"), Contains("f:2: this row has no 'us'"));
  CHECK_THROWS_WITH(parse_timings("m,n,k,kernel,us\n1,32,256,wide,nan\n", "f"), Contains("'nan' is no time"));
  CHECK_THROWS_WITH(parse_timings("m;n;k;kernel;us\n1;32;256;wide;1,234\n", "f"), Contains("two numbers"));
}

}  // namespace fp4jit::test
